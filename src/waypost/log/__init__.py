"""What is kept, and how: the store protocol, commits, snapshots, and the views read from them."""
