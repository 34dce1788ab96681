/** The forms that change the share, or take one. The broker explains any refusal. */
import React, { FormEvent, useEffect, useRef, useState } from 'react';

import { notify } from './actions';
import { IClaim, Model } from './model';
import { trans } from './translation';
import { IRoom } from './wire';
import { MiB, percent, size } from './words';

interface ISliderProps {
  label: string;
  hint: string;
  usable: number;
  value: number;
  most: number;
  /** Sizes that can be chosen exactly, besides the regular steps. */
  marks: number[];
  /** Above this, the track is drawn as taken. */
  available?: number;
  choose: (bytes: number) => void;
}

const STEPS = 20; // to a whole GPU

function stopsOf({ usable, most, marks }: ISliderProps): number[] {
  const exact = [...marks, most].filter(bytes => bytes > 0 && bytes <= most);
  const regular = Array.from({ length: STEPS }, (_, step) => Math.floor(((step + 1) * usable) / STEPS));
  const apart = regular.filter(bytes => bytes < most && exact.every(mark => Math.abs(mark - bytes) > MiB));
  return [...new Set([...exact, ...apart])].sort((a, b) => a - b);
}

function Slider(props: ISliderProps): React.ReactElement {
  const { label, hint, usable, value, available = Infinity, choose } = props;
  const stops = stopsOf(props);
  const last = stops.length - 1;
  const position = (bytes: number) => Math.max(0, stops.filter(stop => stop <= bytes).length - 1);
  const amount = trans.__('%1 (%2)', size(value), percent(+(value / usable).toFixed(2)));
  const track = { '--gpufrac-available': `${last ? (100 * position(available)) / last : 100}%` } as React.CSSProperties;
  return (
    <div className="gpufrac-slider">
      <div aria-hidden>
        <span>{label}</span>
        <strong>{amount}</strong>
      </div>
      <input
        type="range"
        aria-label={label}
        aria-valuetext={amount}
        max={last}
        value={position(value)}
        style={track}
        onChange={event => choose(stops[event.target.valueAsNumber] ?? value)}
      />
      <p className="gpufrac-detail">{hint}</p>
    </div>
  );
}

function availability({ available, max_guarantee }: IRoom, wanted: number, waitsInLine: boolean): string {
  if (wanted <= available) {
    return trans.__('This memory is always yours. You can have up to %1 now.', size(Math.min(available, max_guarantee)));
  }
  return waitsInLine
    ? trans.__('Only %1 is available now, so you will borrow until there is room.', size(available))
    : trans.__('Only %1 is available on this GPU now, so more may be refused.', size(available));
}

function exactly(bytes: number): string {
  return `${(bytes / 1024).toFixed(4)}KiB`;
}

/** What can be had, once the server has said so, and a way to ask for a share. */
function useRoom(model: Model, done: () => void) {
  const [room, setRoom] = useState<IRoom | null>(null);
  const [problem, setProblem] = useState('');
  const explain = (error: Error) => setProblem(error.message);
  const load = () => void model.request<IRoom>('room').then(setRoom, explain);
  useEffect(load, []);
  const ask = (event: FormEvent, body: object) => {
    event.preventDefault();
    model.request('resize', body).then(done, (error: Error) => {
      explain(error);
      load();
    });
  };
  return { room, problem, ask };
}

/** Whether the Resize form is open. Buttons ask this and not what is drawn, since a key press can come before the redraw. */
export class ResizeSwitch {
  /** Each opening has its own number, so that it starts with a new form. Null while the form is closed. */
  opening: number | null = null;
  private openings = 0;

  constructor(private changed: (isOpen: boolean) => void) {}

  open(): void {
    this.opening ??= ++this.openings;
    this.changed(true);
  }

  /** A late answer to an earlier form does not close the present one. */
  close(opening = this.opening): void {
    if (opening === this.opening) {
      this.opening = null;
      this.changed(false);
    }
  }

  toggle(): void {
    if (this.opening) {
      this.close();
    } else {
      this.open();
    }
  }
}

export function Resize(props: { model: Model; claim: IClaim; close: () => void }): React.ReactElement {
  const { model, claim, close } = props;
  const present = claim.guarantee || claim.awaited;
  const { room, problem, ask } = useRoom(model, close);
  // Until the user moves a slider it follows the share, whose last change may still be on its way.
  const [chosenGuarantee, setGuarantee] = useState<number | null>(null);
  const guarantee = chosenGuarantee ?? present;
  const [chosenLimit, setLimit] = useState<number | null>(null);
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => {
    if (room && form.current?.closest('section')?.contains(document.activeElement)) {
      form.current.querySelector('input')?.focus({ preventScroll: true });
    }
  }, [!room]);
  useEffect(() => void form.current?.scrollIntoView({ block: 'nearest' }), [!room, problem]);
  // A limit that equals the guarantee follows it, as it does for `gpufrac resize`.
  const limit = Math.max(guarantee, chosenLimit ?? (claim.limit === present ? guarantee : claim.limit));
  const request = { size: guarantee === present ? null : exactly(guarantee), limit: exactly(limit) };
  const held = claim.used + claim.parked;
  return (
    <form ref={form} className="gpufrac-resize" aria-label={trans.__('Resize the share')} onSubmit={event => ask(event, request)}>
      {room && room.max_guarantee > 0 && (present > 0 || claim.max_guarantee > 0) && (
        <Slider
          label={trans.__('Guarantee')}
          hint={availability(room, guarantee, !claim.guarantee)}
          usable={room.usable}
          value={guarantee}
          most={Math.max(room.max_guarantee, present)}
          marks={[present, room.available]}
          available={room.available}
          choose={setGuarantee}
        />
      )}
      {room && (
        <Slider
          label={trans.__('Limit')}
          hint={
            limit < held
              ? trans.__('You are using %1. You will keep it, but cannot allocate more.', size(held))
              : trans.__('You can grow to this size while the GPU has room.')
          }
          usable={room.usable}
          value={limit}
          most={Math.max(room.max_limit, claim.limit, guarantee)}
          marks={[claim.limit, present, room.available, room.max_guarantee]}
          choose={bytes => {
            setLimit(bytes);
            setGuarantee(Math.min(guarantee, bytes));
          }}
        />
      )}
      <p role="alert">{problem}</p>
      <div className="gpufrac-buttons">
        <button type="submit">{trans.__('Apply')}</button>
        <button type="button" onClick={close}>
          {trans.__('Cancel')}
        </button>
      </div>
    </form>
  );
}

export function TakeShare({ model }: { model: Model }): React.ReactElement {
  const { room, problem, ask } = useRoom(model, () =>
    notify(trans.__('This server has a GPU share now. Restart a kernel to use the GPU in it.'), 'success')
  );
  const [chosen, choose] = useState<number | null>(null);
  const wanted = chosen ?? (room ? Math.min(Math.floor(room.usable / 4), room.max_guarantee) : 0);
  const request = wanted ? { size: exactly(wanted) } : { limit: exactly(room?.max_limit ?? 0) };
  return (
    <form className="gpufrac-resize" aria-label={trans.__('Take a share')} onSubmit={event => ask(event, request)}>
      {room && !wanted && <p>{trans.__('You can borrow up to %1 while a GPU has room.', size(room.max_limit))}</p>}
      {room && wanted > 0 && (
        <Slider
          label={trans.__('Guarantee')}
          hint={
            wanted <= room.available
              ? trans.__('This memory will always be yours. Your profiles set how much you may take.')
              : availability(room, wanted, true)
          }
          usable={room.usable}
          value={wanted}
          most={room.max_guarantee}
          marks={[room.available]}
          available={room.available}
          choose={choose}
        />
      )}
      <p role="alert">{problem}</p>
      <div className="gpufrac-buttons">{room && <button type="submit">{trans.__('Take a share')}</button>}</div>
    </form>
  );
}
