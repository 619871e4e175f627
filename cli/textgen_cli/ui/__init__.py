"""`textgen ui`: a conversation in the browser, on Chainlit."""
