version: 1
system: "Tu es l'assistant du banc.\nAnswer in one line: no lists."
descriptions:
  servo: 'Waves the #1 flag.'
examples:
  rgb_led:
  - say: Sunset mode
    arguments:
      action: on
      color: '#ff8800'
      intensity: 40
  - say: Glow a little
  locker:
  - say: Open locker 007
    arguments:
      code: '007'
      day: '2031-02-03'
      doors:
      - 1
      - 2.5
      options:
        quiet: true
no_tool:
- Nice lamp 💡
- yes
format: short
example_tokens: 640
sure: 0.5
floor: 0.3
temperature: 0.2
max_tokens: 120
