"""The operator: observe, diagnose, plan, apply, report."""
