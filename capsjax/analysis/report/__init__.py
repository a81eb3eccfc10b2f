"""The page that `capsjax report` writes."""
