"""What runs in the process that starts a job: the plan, the stages, and the commit. It takes any executor."""
