"""The trackers and the RANSAC baseline of Xu, Yuan and Wu, chapter 5."""
