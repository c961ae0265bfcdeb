"""Seeded volumes, claims and classes that use every volume filter."""

from tests.analysis.explain.random_clusters import Generator
from tests.harness import storage
from tests.harness.objects import node, pod
from tests.harness.storage import DRIVER, HOST, NO_PROVISIONER, ZONE, among
from tests.harness.volumes import SELECTED_NODE

OLD_ZONE, REGION = "failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/region"
POOLED, EBS = "lvm.example.com", "ebs.csi.aws.com"
NODES = [f"n{n}" for n in range(10)]
SIZES = ["1Gi", "2G", "2Gi", "5Gi", "10Gi"]
CLASSES = ["local"] * 6 + ["zonal", "pooled"] * 3 + ["disk", "ebs", "at-once", "gone", ""]


class StorageGenerator(Generator):
    mixes_terms = True  # Some older schedulers read only the host's term where a volume has two.

    def nodes(self):
        def labels():
            return self.some(**{ZONE: (0.8, self.choice("abc")), OLD_ZONE: (0.2, "a"), REGION: (0.5, "r")})

        return [node(name, labels=labels()) for name in NODES]

    def storage(self, claims):
        made = [
            storage.storage_class("local", NO_PROVISIONER),
            storage.storage_class("disk"),
            storage.storage_class("zonal", zones=self.sample("abc", self.randint(1, 2))),
            storage.storage_class("pooled", POOLED),
            storage.storage_class("ebs", "kubernetes.io/aws-ebs"),
            storage.storage_class("at-once", waits=False),
            storage.csi_driver(POOLED, storageCapacity=True),
        ]
        for name in self.sample(NODES, 8):
            limits = {each: self.choice([None, 1, 2, 3, 5]) for each in self.sample([DRIVER, POOLED, EBS], 2)}
            made.append(storage.csi_node(name, limits))
        for n in range(7):
            where = self.choice([None, {ZONE: self.choice("abc")}, *({HOST: each} for each in NODES[:5])])
            sizes = self.some(capacity=(0.9, self.choice(SIZES)), maximumVolumeSize=(0.3, self.choice(SIZES)))
            made.append(storage.storage_capacity(f"pool-{n}", "pooled", where, **sizes))
        for n in range(24):
            made.append(self._volume(f"free-{n}", self.choice(["local"] * 6 + ["zonal", "pooled"]), 1 + n))
            if self.chance(0.1):
                made[-1]["status"]["phase"] = "Released"
        self.claims = [f"c{n}" for n in range(claims)]
        return made + [each for n, name in enumerate(self.claims) for each in self._claim(name, 100 + n)]

    def _terms(self):
        host, zone = among(HOST, self.choice(NODES)), among(ZONE, *self.sample("abc", self.randint(1, 2)))
        both = {"matchExpressions": zone["matchExpressions"] + among(REGION, "r")["matchExpressions"]}
        named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
        return self.choice(
            [[host]] * 4
            + [
                [zone],
                [zone],
                [host, zone] if self.mixes_terms else [host],
                [both],
                [among(ZONE, "a", operator="NotIn")],
                [named],
                [],
            ]
        )

    def _traits(self):
        modes = self.choice([["ReadWriteOnce", "ReadOnlyMany"], ["ReadWriteOncePod"]])
        return self.some(volumeMode=(0.1, "Block"), accessModes=(0.2, modes))

    def _volume(self, name, its_class, extra_bytes, **options):
        # No two have the same size, since kube-scheduler's choice between equals is not fixed.
        size = str(self.choice([1, 2, 5, 10]) * 2**30 + extra_bytes)
        options = {"terms": self._terms(), "labels": self.some(tier=(0.4, "fast"))} | self._traits() | options
        return storage.volume(name, its_class, size, **options)

    def _claim(self, name, number):
        its_class, spec = self.choice(CLASSES), self._traits()
        if self.chance(0.45):
            yield storage.claim(name, its_class, bound_to=f"pv-{name}", **spec)
            zones = "__".join(self.sample("abc", self.randint(1, 2)))
            labels = self.some(**{ZONE: (0.3, zones), OLD_ZONE: (0.15, zones), REGION: (0.1, "r")})
            options = self.some(
                terms=(0.5, []), source=(0.15, {"awsElasticBlockStore": {"volumeID": f"vol-{name}"}})
            )
            if self.chance(0.95):
                yield self._volume(f"pv-{name}", its_class, number, of=name, labels=labels, **options)
            if self.chance(0.15):
                yield storage.attachment(f"pv-{name}", self.choice(NODES))
            return
        spec |= self.some(selector=(0.15, {"matchLabels": {"tier": "fast"}}), volumeName=(0.03, "free-0"))
        annotations = self.some(**{SELECTED_NODE: (0.1, self.choice(NODES))})
        yield storage.claim(name, its_class, self.choice(SIZES), annotations=annotations, **spec)
        if self.chance(0.1):
            yield self._volume(f"kept-for-{name}", its_class, number, of=name)

    def pod(self, name, **options):
        volumes = storage.mounts(*self.sample([*self.claims, "missing"], self.choice([1, 1, 1, 1, 2, 2, 3])))
        if self.chance(0.2):
            disk = self.choice(
                [
                    {"awsElasticBlockStore": {"volumeID": "vol-1"}},
                    {"gcePersistentDisk": {"pdName": "pd"}},
                    {
                        "iscsi": {
                            "iqn": "iqn.2001-04.com.example:a",
                            "lun": 0,
                            "targetPortal": "portal.invalid",
                        }
                    },
                    {"rbd": {"image": "a", "monitors": self.sample(["m1", "m2", "m3"], 2)}},
                ]
            )
            [source] = disk.values()
            source["readOnly"] = self.chance(0.5)
            volumes = [*volumes[1:], {"name": "inline"} | disk]
        return pod(name, volumes=volumes, **options)
