"""What scores a trial: plain checks, trajectory checks and judges."""
