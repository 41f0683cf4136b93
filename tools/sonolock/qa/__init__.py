"""Quality assurance: scoring the tracker on annotated sequences, and commissioning."""
