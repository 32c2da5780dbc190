"""What a study shows: tables, figures and the HTML report."""
