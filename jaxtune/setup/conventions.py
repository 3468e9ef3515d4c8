from jaxtune.store.manifest import Conventions as Conventions
