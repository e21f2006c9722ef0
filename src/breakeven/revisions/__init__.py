"""Make two versions of the user's repository ready to race: a git revision, and the checkout."""
