"""The data types that every source produces and every analysis takes."""
