"""What every layer uses: problems, our labels and annotations, seals, schemas and backoffs."""
