apiVersion: v2
name: rocwatch
description: Tells a team when its production classifier has got worse.
type: application
version: 0.1.0
appVersion: 0.1.0
