"""What the ranks of a group tell the operator."""

EXIT_WITH_GROUP = 75
"""The exit code of an engine that was ended only because another rank was lost."""
