"""Graph datasets: citation networks, tables, molecules and meshes."""
