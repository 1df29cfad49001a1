- id: teal
  kind: colour
  say: Make the lamp teal
  start:
    led:
      on: true
      color: '#ff8800'
      intensity: 30
    servo: -12.5
  expect:
    led:
      on: true
      color: teal
      intensity:
        above: 10.0
        below: 90.0
  source: model-written
- say:
  - Hello
  - Put the servo at 40
  expect:
    servo:
      above: 35.0
  calls:
  - servo
- say: What is 14 times 3?
  expect:
    number: 42
- say: Weather in Tromsø tomorrow
  expect:
    weather:
      place: Tromsø
      day: 1
- say: Open locker 007
  calls:
  - name: locker
    accept:
      code:
      - '007'
      - '7'
      quiet:
      - ''
      - false
  tools:
  - name: locker
    description: Open a locker.
    parameters:
      type: object
      properties:
        code:
          type: string
        quiet:
          type: boolean
      required:
      - code
- say: Make the lamp purple
  expect: {}
- say: Who wrote Hamlet?
  calls: []
- say: What is 6 divided by 0?
  expect:
    number: 1.5
  calls:
  - math:
      expression: 6/0
