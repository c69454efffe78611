#!/bin/sh
# The loop on text, which `make tickets` runs. A language model wrote and labelled tickets.csv.
set -e
PORT=${PORT:-8000}
URL=localhost:$PORT/v1/models/tickets
post() { curl -sS --fail-with-body "$URL/$1" -H 'Content-Type: application/json' -d "$2"; echo; }

rm -rf .demo/text
softwood train "$(dirname "$0")/tickets.csv" --target queue --text text --out .demo/text/tickets
softwood serve .demo/text --port "$PORT" --state .demo/text/examples.sqlite >.demo/text/log 2>&1 &
trap 'kill $!' EXIT
curl -sf --retry 120 --retry-all-errors --retry-delay 1 "localhost:$PORT/readyz" >/dev/null

printf '\nA ticket, and why it goes where it does:\n'
printf 'text\nWhere is my package? I ordered it ten days ago\n' >.demo/text/new.csv
softwood explain .demo/text/tickets .demo/text/new.csv

printf 'No queue fits this one:\n'
post predict '{"rows": ["The glass is cracked"]}'

printf '\nThree lessons start a new queue:\n'
post examples '{"examples": [
  {"row": "My vase was broken when I unpacked it", "label": "damage"},
  {"row": "The box held a shattered mirror", "label": "damage"},
  {"row": "The screen has a crack in it", "label": "damage"}]}'

printf '\nThe same ticket again:\n'
post predict '{"rows": ["The glass is cracked"]}'
