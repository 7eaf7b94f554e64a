"""What vdiscope knows: the catalog, rules and baselines in `data/`, a site's additions, and its inventory."""
