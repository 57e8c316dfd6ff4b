"""Tables, figures and the page, from stored scores. Never imports torch."""
