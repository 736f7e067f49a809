"""What the fusers of all devices share: pending work, its description, grouping and the plan."""
