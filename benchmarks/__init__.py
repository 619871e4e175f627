"""What textgen costs and what it buys, each figure beside a peer in the same run. See docs/performance.md."""
