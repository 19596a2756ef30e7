from cachelaw.cli import main

main(prog_name="cachelaw")
