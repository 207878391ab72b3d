# shellcheck shell=sh
# uses: ../node/firewall
# Reads or changes the host's firewalld and ufw. The first argument says what to do:
#   show
#   change SETTINGS LINES   as firewall_change takes them. The settings are for the node agent
#   leave                   has the agent leave the rules as they are
case $1 in
  show) firewall_show ;;
  change)
    lock firewall
    mkdir -p "$FIREWALL"
    (exec 5>>/run/garboard-firewall-rules.lock && flock 5 && printf '%s\n' "$2" | firewall_store settings.json)
    firewall_change "$3" || fail "its firewall refused a rule" "mend the firewall, or open the ports yourself and set \`firewall: leave\`."
    ;;
  leave)
    lock firewall
    rm -f "$FIREWALL/settings.json"
    flush "$FIREWALL"
    ;;
esac
