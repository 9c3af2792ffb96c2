import pytest

from banasdr.naming import describe, unique


@pytest.mark.parametrize(
    ("name", "quantity", "unit", "station", "terminal"),
    [
        ("Sub1_Ln1:vm", "vm", "", "Sub1", "Sub1_Ln1"),
        ("B90_L1:va", "va", "deg", "B90", "B90_L1"),
        ("Shelby:f", "f", "", "Shelby", "Shelby"),
        ("Sub:1:Ln:2:ia", "ia", "deg", "Sub:1", "Sub:1:Ln:2"),
        ("CurrentAng", "ia", "deg", "", ""),
        ("VOLTAGEMAG", "vm", "", "", ""),
        ("voltage_angle (rad)", "va", "rad", "", ""),
        ("df/dt", "rocof", "", "", ""),
        ("Rate of change of frequency", "rocof", "", "", ""),
        ("North_T1_IB Magnitude", "im", "", "North", "North_T1_B"),
        ("North_T1_VA Angle", "va", "deg", "North", "North_T1_A"),
        ("North_T1_MW", "p", "", "North", "North_T1"),
        ("Bus 12 V pu", "vm", "pu", "Bus 12", "Bus 12"),
        ("Imag. Voltage", "other", "", "", ""),
        ("Real Power", "p", "", "", ""),
        ("Reactive-Power-1 [VAR]", "q", "VAR", "", "1"),
        ("Apparent-Power-1 [VA]", "other", "VA", "", "1"),
        ("V RMS phase A", "vm", "", "", "phase A"),
        ("East:V1LPM", "vm", "", "East", "East:1L"),
        ("East:IAWPA", "ia", "deg", "East", "East:AW"),
        ("[7] CO_EAST-PA2:ABBIH", "ia", "deg", "CO_EAST", "CO_EAST-2"),
        ("[8] CO_EAST:ABBDF", "rocof", "", "CO_EAST", "CO_EAST"),
        ("CO_EAST-PM1:PosSeq_CurrentMagnitude", "im", "", "CO_EAST", "CO_EAST-1"),
        ("site/PMU1/C2ANG", "ia", "deg", "site/PMU1", "site/PMU1/C2"),
        ("EAST_01.BUS1VP.A", "va", "deg", "EAST", "EAST_01.BUS1P"),
        ("Frequency#2", "f", "", "#2", "#2"),
        ("East:VREF", "other", "", "East", "East:VREF"),
    ],
)
def test_names(name, quantity, unit, station, terminal):
    (channel,) = describe([name])
    assert (channel.quantity, channel.unit) == (quantity, unit)
    assert (channel.station, channel.terminal) == (station, terminal)


def test_an_angle_takes_its_kind_from_its_magnitude():
    names = ["C1-Ang [Deg]", "C1-Mag [Arms]", "L1-Ang [Deg]", "L1-Mag [Vrms]"]
    assert [channel.quantity for channel in describe(names)] == ["ia", "im", "va", "vm"]


def test_va_beside_vb_is_a_phase_and_no_angle():
    assert [channel.period for channel in describe(["VA", "VB", "VC"])] == [None] * 3


def test_unique_names_avoid_those_already_taken():
    assert unique(["a", "a", "a#2", "a"]) == ["a", "a#3", "a#2", "a#4"]
