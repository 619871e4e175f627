"""`textgen batch`: a file of rows in, the same rows with their replies out, in constant memory and across kills."""
