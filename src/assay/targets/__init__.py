"""What is being tested: a function, an endpoint, a program or outputs that already exist."""
