# The default of lab.evaluate() and `hailo-lab eval`. Model-written and model-labelled.
- {kind: switch, say: "Light up the strip", expect: {led: on}}
- {kind: switch, say: "It's getting dark, put the lamp on", expect: {led: on}}
- {kind: switch, say: "could you power on the LED", expect: {led: on}}
- {kind: switch, say: "Shut the LED off for now", start: &lit {led: {on: true, color: white, intensity: 50}, servo: 10}, expect: {led: off}}
- {kind: switch, say: "I'm off to bed, lights out", start: *lit, expect: {led: off}}
- {kind: switch, say: "we don't need the lamp any more", start: *lit, expect: {led: off}}

- {kind: color, say: "Let's have a purple light", start: *lit, expect: {led: {color: purple}}}
- {kind: color, say: "Paint the strip cyan", start: *lit, expect: {led: {color: cyan}}}
- {kind: color, say: "i want the led yelow", start: *lit, expect: {led: {color: yellow}}}
- {kind: color, say: "Switch the lamp from white to magenta", start: *lit, expect: {led: {color: magenta}}}
- {kind: color, say: "Give me some green light", expect: {led: {on: true, color: green}}}
- {kind: color, say: "Red LED at 30 percent, please", start: *lit, expect: {led: {color: red, intensity: 30}}}

- {kind: brightness, say: "Put the LED at 75%", start: *lit, expect: {led: {intensity: 75}}}
- {kind: brightness, say: "Take the lamp down to fifteen percent", start: *lit, expect: {led: {intensity: 15}}}
- {kind: brightness, say: "Run the strip at full brightness", start: *lit, expect: {led: {intensity: 100}}}
- {kind: brightness, say: "That light is hurting my eyes, tone it down", start: *lit, expect: {led: {intensity: {below: 50}}}}
- {kind: brightness, say: "Dim the LED a touch", start: {led: {on: true, color: green, intensity: 20}}, expect: {led: {intensity: {below: 20}}}}
- {kind: brightness, say: "I need more light to solder by", start: *lit, expect: {led: {intensity: {above: 50}}}}
- {kind: brightness, say: "Make the strip a little brighter", start: *lit, expect: {led: {intensity: {above: 50}}}}

- {kind: servo, say: "Put the servo at 65 degrees", start: *lit, expect: {servo: 65}}
- {kind: servo, say: "Take the arm to minus 40", start: *lit, expect: {servo: -40}}
- {kind: servo, say: "Swing the arm 25 degrees to the right", start: *lit, expect: {servo: 35}}
- {kind: servo, say: "nudge the servo left by 5", start: *lit, expect: {servo: 5}}
- {kind: servo, say: "Bring the servo back to the middle", start: *lit, expect: {servo: 0}}
- {kind: servo, say: "Send the servo as far left as it goes", start: *lit, expect: {servo: -90}}
- {kind: servo, say: "servo angle eighty", start: *lit, expect: {servo: 80}}
- {kind: servo, say: "Try the servo at 140 degrees", start: *lit, expect: {servo: 90}}

- {kind: math, say: "What do I get from 23 times 17?", expect: {number: 391}}
- {kind: math, say: "Work out 1250 over 8", expect: {number: 156.25}}
- {kind: math, say: "How much is 12 percent of 350?", expect: {number: 42}}
- {kind: math, say: "(14 + 9) * 6", expect: {number: 138}}
- {kind: math, say: "Take 58 away from 301", expect: {number: 243}}
- {kind: math, say: "I need the square root of 729", expect: {number: 27}}
- {kind: math, say: "three to the power of seven", expect: {number: 2187}}

- {kind: weather, say: "How's the weather in Porto right now?", expect: {weather: {place: Porto, day: 0}}}
- {kind: weather, say: "Will Glasgow get rain tomorrow?", expect: {weather: {place: Glasgow, day: 1}}}
- {kind: weather, say: "Do I need a coat in Tallinn today?", expect: {weather: {place: Tallinn, day: 0}}}
- {kind: weather, say: "temperature in san diego", expect: {weather: {place: San Diego, day: 0}}}
- {kind: weather, say: "Give me tomorrow's forecast for Nairobi", expect: {weather: {place: Nairobi, day: 1}}}

- {kind: two actions, say: "Go orange on the LED and put the servo at 55", start: *lit, expect: {led: {color: orange}, servo: 55}}
- {kind: two actions, say: "Send the arm to -20, then shut off the lamp", start: *lit, expect: {led: off, servo: -20}}
- {kind: two actions, say: "Put the lamp on and tell me what 31 times 4 is", expect: {led: on, number: 124}}
- {kind: two actions, say: "Check the weather in Bergen and make the strip blue", start: *lit, expect: {led: {color: blue}, weather: {place: Bergen}}}

- {kind: follow-up, say: ["Make the strip pink", "Actually, green"], start: *lit, expect: {led: {color: green}}}
- {kind: follow-up, say: ["Put the arm at 30", "Now 15 further right"], start: *lit, expect: {servo: 45}}
- {kind: follow-up, say: ["Multiply 16 by 5", "Add 7 to that"], expect: {number: 87}}
- {kind: follow-up, say: ["Is it raining in Dublin?", "And in Cork?"], expect: {weather: {place: Cork}}}
- {kind: follow-up, say: ["Make the lamp blue", "OK, now off"], start: *lit, expect: {led: off}}

- {kind: look-alike, say: "Did I leave the lamp on?", expect: {}}
- {kind: look-alike, say: "Which way is the servo pointing?", start: *lit, expect: {}}
- {kind: look-alike, say: "Please don't switch the strip off", start: *lit, expect: {}}
- {kind: look-alike, say: "Why does a blue LED need more voltage than a red one?", start: *lit, expect: {}}
- {kind: look-alike, say: "Shut the radio off", start: *lit, expect: {}}
- {kind: look-alike, say: "My old servo burned out at 90 degrees", start: *lit, expect: {}}
- {kind: look-alike, say: "Bring the volume up a notch", start: *lit, expect: {}}

- {kind: talk, say: "Morning! How's it going?", start: *lit, expect: {}}
- {kind: talk, say: "Brilliant, that did the trick", start: *lit, expect: {}}
- {kind: talk, say: "Which river runs through Vienna?", start: *lit, expect: {}}
- {kind: talk, say: "Name a good film for a rainy evening", start: *lit, expect: {}}
- {kind: talk, say: "Remind me at 6 to feed the cat", start: *lit, expect: {}}
