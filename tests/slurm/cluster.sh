# shellcheck shell=bash
# A real Slurm of two nodes on this host, with its own key, ports and state, all inside one folder.
# Each node claims 8 GPUs that do not exist, so that the templates are accepted as they are shipped.

daemons=()

# eventually DESCRIPTION COMMAND...
eventually() {
  local what=$1 deadline=$((SECONDS + 180))
  shift
  until "$@"; do
    if ((SECONDS > deadline)); then
      echo "gave up waiting until $what" >&2
      return 1
    fi
    sleep 0.05
  done
}

# The first of three ports that nothing uses, below the range that the kernel hands out.
free_ports() {
  local first
  while first=$((20000 + RANDOM % 10000)); do
    grep -qsE ":($(printf '%04X|%04X|%04X' $((first)) $((first + 1)) $((first + 2)))) " \
      /proc/net/tcp /proc/net/tcp6 || break
  done
  echo "$first"
}

write_configuration() {
  local folder=$1 port address
  port=$(free_ports)
  # The daemons listen on the address of the host's name alone, which may be 127.0.1.1.
  read -r address _ < <(getent ahostsv4 "$(hostname)")
  cat >"$folder/slurm.conf" <<EOF
ClusterName=test
SlurmctldHost=$(hostname -s)($address)
SlurmctldPort=$port
SlurmUser=root
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/%n
TmpFS=$folder/%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MailProg=/bin/true
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
MessageTimeout=30
KillWait=60
GresTypes=gpu
NodeName=DEFAULT CPUs=32 RealMemory=500000 Gres=gpu:8
NodeName=n1 NodeAddr=$address Port=$((port + 1))
NodeName=n2 NodeAddr=$address Port=$((port + 2))
PartitionName=batch Nodes=n[1-2] Default=YES PriorityTier=1
PartitionName=urgent Nodes=n[1-2] PriorityTier=2 PreemptMode=OFF
EOF
  touch "$folder"/gpu{0..7}
  echo "Name=gpu File=$folder/gpu[0-7]" >"$folder/gres.conf"
}

nodes_are_idle() { [[ $(sinfo --noheader --partition batch --states idle --format %D) == 2 ]]; }
queue_is_empty() { [[ -z $(squeue --noheader) ]]; }

start_cluster() {
  local folder=$1 node
  mkdir -p "$folder"/{state,n1,n2}
  write_configuration "$folder"
  export SLURM_CONF=$folder/slurm.conf

  mungekey --create --keyfile "$folder/munge.key"
  munged --foreground --force --socket "$folder/munge.socket" --key-file "$folder/munge.key" \
    --pid-file "$folder/munge.pid" --seed-file "$folder/munge.seed" &>"$folder/munged.log" &
  daemons+=($!)
  eventually "munge starts" test -S "$folder/munge.socket"

  slurmctld -D -c &>"$folder/slurmctld.log" &
  daemons+=($!)
  for node in n1 n2; do
    slurmd -D -N "$node" &>"$folder/$node.log" &
    daemons+=($!)
  done
  eventually "both nodes are up" nodes_are_idle
}

stop_cluster() {
  ((${#daemons[@]} > 0)) || return 0
  if kill -0 "${daemons[@]}" 2>/dev/null; then
    scancel --user root || true
    eventually "the jobs have ended" queue_is_empty || true
  fi
  kill "${daemons[@]}" 2>/dev/null || true
  wait "${daemons[@]}" || true
}
