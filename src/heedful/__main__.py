from heedful.cli.app import run

run()
