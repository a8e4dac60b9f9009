# What `troupe eval --video` encodes with, where the host has no FFmpeg.
name: troupe-video
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ffmpeg=9.0.2=gpl*
