"""Following the objects of a video from frame to frame, and counting them."""
