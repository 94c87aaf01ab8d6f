Name: Onboarding
Description: Welcomes a new user, waits for a webhook with one reminder, and sends a tip a while later.
# The waits are short, so that you can watch them pass. `3d` works the same way.
Agents:
  welcome:
    Agent:
      SystemInstructions: You write short, friendly emails for Notably, an app for taking notes.
    InputTemplate: "In two sentences, welcome {{input}} to Notably, and ask them to confirm their email."
  send_welcome: {Function: send_email}
  confirmation:
    Ask: {Signal: confirmed, Timeout: 1m, Default: {expired: true}}
  remind: {Function: send_reminder}
  last_chance:
    Ask: {Signal: confirmed, Timeout: 1m, Default: {expired: true}}
  close: {Function: close_account}
  settle_in: {Wait: 30s}
  tip:
    Agent:
      SystemInstructions: You give short, practical tips.
    InputTemplate: "In two sentences, give one tip on taking better notes."
  send_tip: {Function: send_email}
Edges:
  - {From: welcome, To: send_welcome}
  - {From: send_welcome, To: confirmation}
  - {From: confirmation, To: remind, When: {Type: FieldExists, Field: answer.expired}}
  - {From: confirmation, To: settle_in, When: {Type: Default}}
  - {From: remind, To: last_chance}
  - {From: last_chance, To: close, When: {Type: FieldExists, Field: answer.expired}}
  - {From: last_chance, To: settle_in, When: {Type: Default}}
  - {From: settle_in, To: tip}
  - {From: tip, To: send_tip}
