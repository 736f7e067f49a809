"""From pending work as plain data to launches. Nothing here touches memory."""
