# Boots systemd as the first process of fresh namespaces. What it writes to the system's folders
# goes to overlays in $1, and the kernel's own settings are read-only to it.
set -eu
box=$1
shift
for folder in /etc /home /opt /srv /usr /var "$@"; do
    layer=$box/layers$folder
    mkdir -p "$layer/upper" "$layer/work"
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" "$folder"
    chmod o+x "$folder"
done
mount -t tmpfs -o mode=755,noexec tmpfs /run
mount --bind "$box/units" /etc/systemd/system
mount --bind "$box/console.log" /dev/console
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
mount -o remount,bind,ro /sys
cat /proc/sys/kernel/random/uuid > /run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
readlink -n /proc/self/ns/pid > "$GPUFRAC_SIM/namespace"
exec setpriv --bounding-set=-sys_boot,-sys_time,-sys_module,-net_admin env -i container=tests \
    SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/systemd/transient \
    SYSTEMD_GENERATOR_PATH=/nowhere SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nowhere \
    /lib/systemd/systemd --system --unit=multi-user.target --log-target=console --show-status=no
