from textgen_operator.main import run

run()
