"""Which size of machine meets a target: the catalogue, and the choice among its sizes."""
