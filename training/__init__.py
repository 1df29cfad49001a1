"""Data generation and training for the reranker that ships in hailo_lab.routing."""
