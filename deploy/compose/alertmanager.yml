# Alerts show at http://localhost:9093 and go no further until this receiver gets a destination.
route:
  receiver: team
  group_by: [model]
receivers:
  - name: team
