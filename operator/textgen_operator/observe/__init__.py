"""Reading a service and its children, and parsing them into typed values."""
