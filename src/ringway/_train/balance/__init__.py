"""What to do about ranks of unequal speed. Nothing here reads a clock or calls another rank."""
