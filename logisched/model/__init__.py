"""What logisched talks about: classes, config, requests and records. No I/O."""
