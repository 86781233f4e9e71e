"""Which runs there are, what they are called, and what each cannot show."""
