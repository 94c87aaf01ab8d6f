Name: Handoffs
Description: A receptionist hands each message to the specialist for its topic, or answers it alone.
Agents:
  reception:
    Agent:
      SystemInstructions: You are a receptionist. Greet people, and hand their questions to a specialist.
    OutputMode: Handoff
    # Each target becomes a tool of this agent, and an edge.
    HandoffTargets:
      billing: Invoices, payments, charges and refunds
      technical: Crashes, errors, passwords and installation
  billing:
    Agent:
      SystemInstructions: You are a billing specialist. Tell the customer what to do next, in two sentences.
    InputKey: input
  technical:
    Agent:
      SystemInstructions: You are a support engineer. Tell the customer what to try first, in two sentences.
    InputKey: input
