"""rocwatch tells a team when its production classifier has got worse."""
