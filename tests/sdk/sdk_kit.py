"""Conversations through the real SDK. The model's replies are scripted."""

from openhands.sdk import LLM, Agent, Conversation, Tool

from hutch.openhands import HutchWorkspace

PATIENCE = 600


def workspace_for(model, enable_browser=False, **fields):
    """It can reach the model and nothing else, so the log shows whatever else it tries."""
    network = {"add_host": "model:host-gateway", "allow_host": f"model:{model.port}"}
    return HutchWorkspace(
        enable_browser=enable_browser, options=network, health_check_timeout=PATIENCE, **fields
    )


def converse(workspace, url, *tools):
    llm = LLM(model="openai/gpt-4o", base_url=url, api_key="none", num_retries=0)
    agent = Agent(llm=llm, tools=[Tool(name=tool.name) for tool in tools])
    conversation = Conversation(agent=agent, workspace=workspace, visualizer=None)
    try:
        conversation.send_message("Follow the script.")
        conversation.run(timeout=PATIENCE)
        assert conversation.state.execution_status == "finished"
    finally:
        conversation.close()


def refusals(workspace):
    return [event["detail"] for event in workspace.sandbox.events() if event["event"] == "refused"]
