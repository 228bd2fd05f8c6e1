"""The reset game: players who take turns in a world that is never reset."""
