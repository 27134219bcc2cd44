"""Hidden causes inside a linear DAG: x = B x + Λ h + e, with independent h and e."""
