secrets:
  DEMO_TOKEN: {env: DEMO_TOKEN}
tools:
  show-token:
    description: Prints the token that it was given
    command: [sh, -c, 'echo "my token is $TOKEN"']
    env: {TOKEN: {secret: DEMO_TOKEN}}
