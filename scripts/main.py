"""What the executables beside this file run. As a script it has this folder on its import path."""

from testbed.commands import main

main()
