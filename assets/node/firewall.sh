# shellcheck shell=sh
# Reads and changes firewalld and ufw, for garboard's steps and for the node agent. It only defines functions.
# A rule is one line:
#   firewalld runtime|permanent ZONE rich-rule|source VALUE
#   ufw in|route PROTOCOL PORTS SOURCE DESTINATION
# ufw's rules have a comment that marks them as ours. firewalld's can have none, so a file lists them.
FIREWALL=/var/lib/garboard/firewall

firewalld_is_on() { command -v firewall-cmd >/dev/null && systemctl is-active --quiet firewalld; }

# ufw's unit is active even while the firewall is off.
ufw_is_on() { command -v ufw >/dev/null && grep -qsi '^ENABLED="\?yes' /etc/ufw/ufw.conf; }

# Prints each rule of a shape that garboard uses, after "ours", "theirs", or "denied" if it is theirs and no plain allow.
ufw_rules() {
  cat /etc/ufw/user.rules /etc/ufw/user6.rules 2>/dev/null | awk '
    $2 == "tuple" && $8 == "any" && $10 == "in" {
      whose = $4 !~ /^(route:)?allow/ ? "denied" : $11 == "comment=676172626f617264" ? "ours" : "theirs"
      print whose, "ufw", ($4 ~ /^route:/ ? "route" : "in"), $5, $6, $9, $7
    }'
}

firewall_show() {
  if ufw_is_on; then
    ufw version | sed -n 1p
    grep -qsi '^IPV6="\?yes' /etc/default/ufw || echo "ufw-lacks ipv6"
    ufw_rules
  fi
  if firewalld_is_on; then
    echo "firewalld $(sed -n 's/^DefaultZone=//p' /etc/firewalld/firewalld.conf 2>/dev/null)"
    ! systemctl is-active --quiet NetworkManager || echo "network-manager on"
    timeout 40 firewall-cmd --list-all-zones | sed 's/^/runtime |/'
    timeout 40 firewall-cmd --permanent --list-all-zones | sed 's/^/permanent |/'
    [ ! -f "$FIREWALL/rules" ] || sed 's/^/ours /' "$FIREWALL/rules"
  fi
  # A step stores these before it adds a rule. Read last, they account for every rule above.
  [ ! -f "$FIREWALL/settings.json" ] || sed 's/^/settings /' "$FIREWALL/settings.json"
}

# firewall_store NAME: replaces that file with standard input, also across a power cut.
firewall_store() { cat >"$FIREWALL/draft" && sync -d "$FIREWALL/draft" && mv -f "$FIREWALL/draft" "$FIREWALL/$1" && sync -d "$FIREWALL"; }

# firewalld_run runtime|permanent ARGUMENTS...: never reloads, which would lose the rules that are only in the runtime.
firewalld_run() {
  layer=$1
  shift
  if firewalld_is_on; then
    if [ "$layer" = permanent ]; then firewall-cmd --permanent "$@"; else firewall-cmd "$@"; fi
  elif [ "$layer" = permanent ] && command -v firewall-offline-cmd >/dev/null; then
    firewall-offline-cmd "$@"
  fi </dev/null >/dev/null
}

# firewalld_each add|remove RULES: one call for each zone and kind of rule, since a call takes far longer than a rule.
firewalld_each() {
  verb=$1 of_firewalld=$(printf '%s\n' "$2" | sed -n 's/^firewalld //p')
  for place in $(printf '%s\n' "$of_firewalld" | awk 'NF { print $1 ":" $2 ":" $3 }' | sort -ru); do
    zone=${place#*:} && zone=${zone%:*}
    set -- "${place%%:*}" "--zone=$zone"
    while read -r its_layer its_zone kind value; do
      [ "$its_layer:$its_zone:$kind" != "$place" ] || set -- "$@" "--$verb-$kind=$value"
    done <<END
$of_firewalld
END
    [ "$verb $1" != "add permanent" ] || [ -e "/etc/firewalld/zones/$zone.xml" ] || echo "$zone" >>"$FIREWALL/made-zone-files"
    # These statuses say that the rule, or its whole zone, is gone already.
    firewalld_run "$@" || case $verb$? in remove12 | remove30 | remove112) ;; *) return 1 ;; esac
    [ "$1" = runtime ] || [ ! -f "/etc/firewalld/zones/$zone.xml" ] || sync -d "/etc/firewalld/zones/$zone.xml"
  done
}

# ufw_each add|remove RULES
ufw_each() {
  verb=$1
  printf '%s\n' "$2" | while read -r tool kind protocol ports source destination; do
    [ "$tool" = ufw ] || continue
    set -- from "$source" to "$destination"
    [ "$protocol" = any ] || set -- proto "$protocol" "$@"
    [ "$ports" = any ] || set -- "$@" port "$ports"
    set -- allow "$@" comment garboard
    [ "$verb" = add ] || set -- delete "$@"
    [ "$kind" = in ] || set -- route "$@"
    ufw "$@" </dev/null >/dev/null || exit 1
  done || return 1
  case $2 in *"ufw "*) sync -d /etc/ufw/user*.rules ;; esac
}

# firewall_change LINES: each is "add RULE", "remove RULE", or "load RULE" for one that stays the operator's.
# A rule is listed as ours before it is added, and until it has been removed. Nothing is closed before all is open.
firewall_change() (
  mkdir -p "$FIREWALL" && touch "$FIREWALL/rules" && exec 5>>/run/garboard-firewall-rules.lock && flock 5 || exit 1
  added=$(printf '%s\n' "$1" | sed -n 's/^add //p')
  opened=$(printf '%s\n' "$1" | sed -En 's/^(add|load) //p')
  removed=$(printf '%s\n' "$1" | sed -n 's/^remove //p')
  printf '%s\n' "$added" | cat "$FIREWALL/rules" - | awk '/^firewalld / && !seen[$0]++' | firewall_store rules &&
    firewalld_each add "$opened" && ufw_each add "$opened" &&
    firewalld_each remove "$removed" && ufw_each remove "$removed" &&
    printf '%s\n' "$removed" | awk 'FILENAME == "-" { gone[$0]; next } !($0 in gone)' - "$FIREWALL/rules" | firewall_store rules
)

zone_lines() { sed 's/^[[:space:]]*//; s| />|/>|; /^$/d' "$1" | sort; }

# Takes back all of ours, whether the firewall is on or off.
firewall_undo() {
  [ -d "$FIREWALL" ] || return 0
  rm -f "$FIREWALL/settings.json"
  firewall_change "$({
    cat "$FIREWALL/rules" 2>/dev/null || true
    ! command -v ufw >/dev/null || ufw_rules | sed -n 's/^ours //p'
  } | sed 's/^/remove /')" || return 1
  [ -f "$FIREWALL/made-zone-files" ] || return 0
  # firewalld copies a stock zone into /etc to change it, and the copy would hide later versions of that zone.
  sort -u "$FIREWALL/made-zone-files" | while read -r zone; do
    own=/etc/firewalld/zones/$zone.xml stock=/usr/lib/firewalld/zones/$zone.xml
    if [ -f "$own" ]; then
      if [ ! -f "$stock" ] || [ "$(zone_lines "$own")" != "$(zone_lines "$stock")" ]; then continue; fi
      firewalld_run permanent "--load-zone-defaults=$zone" || continue
    fi
    rm -f "$own.old"
  done
}
