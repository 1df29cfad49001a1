- say: Make the lamp teal
  start:
    servo: 5
  expect:
    led:
      on: true
      color: teal
      intensity:
        above: 50.0
- say:
  - Hello
  - Weather in Tromsø
  calls:
  - weather:
      location: Tromsø
