"""Plain functions of arrays over time. They know nothing of models, files or windows."""
